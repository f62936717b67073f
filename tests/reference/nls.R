source("common.R")
suppressMessages({ library(sandwich); library(car) })
wage1 <- wooldridge("wage1")
wage1$w <- 1 + wage1$numdep
tight <- nls.control(tol = 1e-9, maxiter = 500, nDcentral = TRUE, minFactor = 1e-12, warnOnly = TRUE)
fit <- suppressWarnings(nls(lwage ~ a + g * (1 - exp(-k * exper)) + d * educ, wage1, c(k = 0.2, a = 0, g = 0.5, d = 0.1), tight))
small <- nls(lwage ~ a + g * (1 - exp(-0.1 * exper)) + d * educ, wage1, c(a = 0, g = 0.5, d = 0.1), tight)
weighted <- suppressWarnings(update(fit, weights = w))
out <- list(
  coef = unname(coef(fit)), iid = vcov(fit), HC0 = sandwich(fit),
  cluster = vcovCL(fit, wage1$tenure, type = "HC1"),
  HAC = NeweyWest(fit, lag = 5, prewhite = FALSE, adjust = TRUE),
  weighted = unname(coef(summary(weighted))[, 1:2]),
  half_life = unlist(unname(deltaMethod(fit, "log(2) / k")[1:2])),
  anova = unlist(unname(anova(small, fit)[2, 5:6]))
)
save_json(out, "nls")
