source("common.R")
suppressMessages({ library(sandwich); library(MASS); library(survival); library(marginaleffects) })
tight <- glm.control(epsilon = 1e-14, maxit = 100)
se <- function(v) unname(sqrt(diag(v)))
errors <- function(fit, cluster) {
  rbind(
    unname(coef(fit)), se(vcov(fit)), se(vcovHC(fit, "HC1")), se(vcovHC(fit, "HC3")),
    se(vcovCL(fit, cluster, type = "HC1")), se(NeweyWest(fit, lag = 3, prewhite = FALSE, adjust = TRUE))
  )
}
settled <- function(fit) update(fit, start = coef(fit))  # glm's weights are those of the step before
criteria <- function(fit) c(logLik(fit), AIC(fit), BIC(fit))
effects <- function(fit, names) {
  found <- avg_slopes(fit, variables = names, numderiv = "richardson")
  unname(as.matrix(found[match(names, found$term), c("estimate", "std.error")]))
}

crime <- wooldridge("crime1")
crime$years <- 1 + crime$qemp86
counts <- settled(glm(narr86 ~ pcnv + inc86 + black + offset(log(years)), poisson, crime, control = tight))
mroz <- wooldridge("mroz")
event <- settled(glm(inlf ~ nwifeinc + educ + exper + I(exper^2) + city, binomial, mroz, control = tight))
shares <- settled(glm(ncases / (ncases + ncontrols) ~ as.integer(agegp), binomial, esoph, ncases + ncontrols, control = tight))
wage <- wooldridge("wage1")
wage$w <- 1 + wage$numdep
robust <- rlm(wage ~ educ + exper + female, wage, acc = 1e-14, maxit = 500)
cases <- rlm(wage ~ educ + exper + female, wage, w, wt.method = "case", acc = 1e-14, maxit = 500)
censored <- survreg(Surv(hours, hours > 0, type = "left") ~ educ + exper + kidslt6, mroz, dist = "gaussian",
  control = survreg.control(rel.tolerance = 1e-13))
curve <- nls(lwage ~ a + g * (1 - exp(-k * exper)), wage, c(k = 0.2, a = 0, g = 0.5), weights = w)
wage$v <- 1 / wage$w
correlated <- nlme::gls(wage ~ educ + exper, wage, nlme::corAR1(0.4, fixed = TRUE), nlme::varFixed(~v))

save_json(list(
  poisson = errors(counts, crime$tottime %/% 2), poisson_criteria = criteria(counts),
  poisson_slopes = effects(counts, c("pcnv", "black")),
  poisson_predict = unname(unlist(predict(counts, crime[1:3, ], "response", se.fit = TRUE)[1:2])),
  logit = errors(event, mroz$age), logit_criteria = criteria(event), logit_slopes = effects(event, c("exper", "city")),
  logit_pvalues = unname(coef(summary(event))[, 4]),
  shares = rbind(unname(coef(shares)), se(vcov(shares))), shares_criteria = criteria(shares),
  huber = rbind(unname(coef(robust)), se(vcov(robust)), se(sandwich(robust))), huber_scale = robust$s,
  huber_cases = unname(coef(cases)),
  tobit = rbind(c(unname(coef(censored)), log(censored$scale)), se(vcov(censored)), se(sandwich(censored))),
  tobit_criteria = criteria(censored),
  ols_criteria = criteria(lm(wage ~ educ + exper, wage)), wls_criteria = criteria(lm(wage ~ educ + exper, wage, weights = w)),
  nls_criteria = criteria(curve),
  weighted_ar = rbind(unname(coef(correlated)), se(vcov(correlated)))
), "smooth")
