source("common.R")
suppressMessages({ library(sandwich); library(plm); library(prais); library(nlme) })
estimates <- function(fit, covariance = vcov(fit)) unname(cbind(coef(fit), sqrt(diag(covariance))))
out <- list()

smoke <- wooldridge("smoke")
model <- cigs ~ lincome + lcigpric + educ + age + agesq + restaurn
smoke$log_square <- log(resid(lm(model, smoke))^2)
variance <- lm(update(model, log_square ~ .), smoke)
fit <- lm(model, smoke, weights = exp(-fitted(variance)))
out$smoke <- estimates(fit)
out$smoke_gamma <- unname(coef(variance))
out$smoke_r2 <- summary(fit)$r.squared
out$smoke_robust <- estimates(fit, vcovHC(fit, "HC3"))

barium <- wooldridge("barium")
wagepan <- wooldridge("wagepan")
imports <- lchnimp ~ lchempi + lgas + lrtwex + befile6 + affile6 + afdec6
wages <- lwage ~ educ + black + hisp + exper + expersq + married + union
prais_results <- function(...) {
  capture.output(fit <- prais_winsten(..., tol = 1e-12))
  rbind(unname(summary(fit)$coefficients[, 1:2]), tail(fit$rho, 1)[1])
}
out$prais <- prais_results(imports, barium, "t")
out$prais_two_step <- prais_results(imports, barium, "t", twostep = TRUE)
out$prais_panel <- prais_results(wages, wagepan, c("nr", "year"))

panels <- list(balanced = wagepan, unbalanced = wagepan[seq_len(nrow(wagepan)) %% 7 != 0 & wagepan$hours > 1500, ])
for (name in names(panels)) {
  fit <- plm(wages, panels[[name]], model = "random", index = c("nr", "year"))
  out[[name]] <- estimates(fit)
  out[[paste0(name, "_variances")]] <- unname(fit$ercomp$sigma2)
  out[[paste0(name, "_clustered")]] <- estimates(fit, vcovHC(fit, type = "sss"))
}

tight <- glsControl(tolerance = 1e-12, msTol = 1e-14, opt = "optim")
fit <- gls(imports, barium[-c(20, 21, 70), ], corAR1(form = ~t), method = "ML", control = tight)
out$likelihood <- c(unname(coef(fit)), unname(coef(fit$modelStruct$corStruct, unconstrained = FALSE)))
fit <- lme(lwage ~ exper + union, wagepan[1:128, ], ~ 1 | nr, method = "ML")
out$components <- c(unname(fixef(fit)), fit$sigma^2, getVarCov(fit)[1])
save_json(out, "gls")
