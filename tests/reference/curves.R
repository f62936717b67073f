# Curves as people type them, on simulated data with the awkward rows, fitted by minpack.lm from rough starts.
source("common.R")
library(minpack.lm)
library(jsonlite)
doses <- rep(c(0, 0.01, 0.1, 0.3, 1, 3, 10, 100, 1e4), 2)
times <- c(0, 0, 0.25, 0.5, 1:12, 24, 48, 96)
years <- 1980:2020
hill <- c(lo = 5, hi = 100, e = 2, h = 1.3)
curve <- function(mean, x, truth, sd, shifted = NULL, z = x) mget(c("mean", "x", "z", "truth", "sd", "shifted"))
set.seed(1)
curves <- list(
  hill = curve("lo + (hi - lo) * x^h / (e^h + x^h)", doses, hill, 2),
  hill_ratio = curve("lo + (hi - lo) / (1 + (e / x)^h)", doses, hill, 2),
  hill_molar = curve("lo + (hi - lo) / (1 + (x / e)^h)", doses * 1e-9, hill * c(1, 1, 1e-9, 1), 2),
  log_logistic = curve("lo + (hi - lo) / (1 + exp(h * (log(x) - log(e))))", doses, hill, 2),
  log_ec50 = curve("lo + (hi - lo) / (1 + 10^((m - log10(x)) * h))", doses * 1e-7, c(lo = 5, hi = 100, m = -6.7, h = 1.2), 2, c(m = 1)),
  five_parameter = curve("lo + (hi - lo) / (1 + (x / e)^h)^s", doses, c(hill, s = 0.6), 1),
  weibull = curve("a * (1 - exp(-(x / l)^k))", times, c(a = 90, l = 4, k = 0.8), 1),
  weibull_logs = curve("a * exp(-exp(b * (log(x) - log(e))))", doses, c(a = 50, b = 0.9, e = 3), 1),
  gompertz = curve("a * exp(-b * exp(-k * x))", times, c(a = 9, b = 5, k = 0.5), 0.1),
  gompertz_lag = curve("a * exp(-exp(mu * exp(1) / a * (l - x) + 1))", c(times, 2000), c(a = 9, mu = 2, l = 3), 0.1),
  gompertz_years = curve("a * exp(-exp(-k * (x - m)))", years, c(a = 4e7, k = 0.3, m = 2003), 4e5, c(m = 8)),
  logistic_years = curve("a / (1 + exp(-k * (x - m)))", years, c(a = 0.9, k = 0.6, m = 1999), 0.01, c(m = 8)),
  growth_years = curve("a * exp(k * x)", years, c(a = 1e-42, k = 0.05), 2, c(k = 0.001)),
  michaelis_menten = curve("v * x / (k + x)", doses, c(v = 200, k = 0.6), 5),
  michaelis_reciprocal = curve("v / (1 + k * (1 / x))", doses * 1e-6, c(v = 2e-8, k = 6e-7), 5e-10),
  inhibition = curve("v * x / (k + x * (1 + x / i))", doses, c(v = 200, k = 0.6, i = 40), 3),
  stretched = curve("a * exp(-(x / t)^b) + c", times, c(a = 1, t = 3, b = 0.55, c = 0.1), 0.01),
  double = curve("a * exp(-k * x) + b * exp(-m * x)", times, c(a = 60, k = 1.5, b = 20, m = 0.06), 0.3),
  absorption = curve("d * ka / (ka - ke) * (exp(-ke * x) - exp(-ka * x))", times, c(d = 10, ka = 1.4, ke = 0.1), 0.2),
  gaussian = curve("b + a * exp(-(x - m)^2 / (2 * s^2))", seq(6560, 6566, 0.1), c(b = 1e6, a = 50, m = 6563, s = 0.4), 1, c(b = 20, m = 0.4)),
  lorentzian = curve("b + a * g^2 / ((x - m)^2 + g^2)", 2.4e9 + 1e4 * -25:25, c(b = 1e-12, a = 2e-11, m = 2.4e9, g = 4e4), 3e-13, c(m = 5e4)),
  arrhenius = curve("a * exp(-e / (8.314 * x))", seq(300, 400, 10), c(a = 1e13, e = 1e5), 0.003, c(e = 5e3)),
  arrhenius_power = curve("a * x^n * exp(-e / x)", seq(300, 2000, 100), c(a = 1e4, n = 1.5, e = 4000), 1e5),
  ces = curve("g * (d * x^(-r) + (1 - d) * z^(-r))^(-v / r)", c(0, exp(rnorm(29, 3))), c(g = 2, d = 0.4, r = 0.5, v = 1.05), 1, z = exp(rnorm(30, 3))),
  plateau = curve("a + b * pmin(x, c)", rep(0:9, 2), c(a = 1, b = 2, c = 5), 0.6),
  broken_years = curve("a + b * (x - 1980) + d * pmax(x - c, 0)", years, c(a = 3, b = 0.1, d = -0.4, c = 2001), 0.4, c(c = 6)),
  two_breaks = curve("a + b * pmax(x - c, 0) + d * pmax(x - e, 0)", 0:24, c(a = 1, b = 2, c = 6, d = -3, e = 17), 0.8, c(c = 2, e = 2)),
  capped_line = curve("pmin(a + b * x, top)", rep(0:9, 2), c(a = 1, b = 2, top = 11), 0.6),
  vee = curve("a + b * abs(x - c)", -7:7, c(a = 1, b = 1.5, c = 1), 0.7, c(c = 2))
)
one_fit <- function(curve) {
  data <- lapply(curve[c("x", "z")], signif, 10)
  data$y <- signif(eval(str2lang(curve$mean), c(data, curve$truth)) + rnorm(length(data$x), sd = curve$sd), 10)
  start <- curve$truth * exp(rnorm(length(curve$truth), sd = 0.5))
  shifted <- names(curve$shifted)
  start[shifted] <- curve$truth[shifted] + curve$shifted * runif(length(shifted), -1, 1)
  start <- setNames(signif(start, 10), names(curve$truth))
  control <- nls.lm.control(maxiter = 1000, maxfev = 1e5, ftol = 1e-14, ptol = 1e-14)
  fit <- try(suppressWarnings(nlsLM(paste("y ~", curve$mean), data, start, control = control)), silent = TRUE)
  list(y = data$y, start = lapply(start, unbox), loss = unbox(if (inherits(fit, "try-error")) NA else deviance(fit)))
}

save_json(lapply(curves, function(curve) {
  list(mean = unbox(curve$mean), x = signif(curve$x, 10), z = signif(curve$z, 10), fits = replicate(4, one_fit(curve), FALSE))
}), "curves")
