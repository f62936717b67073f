source("common.R")
suppressMessages({ library(sandwich); library(lmtest); library(car); library(marginaleffects); library(splines) })
wage1 <- wooldridge("wage1")
barium <- wooldridge("barium")
wagepan <- wooldridge("wagepan")
out <- list()

for (weighted in c(FALSE, TRUE)) {
  wage1$w <- if (weighted) 1 + wage1$numdep else 1
  fit <- if (weighted) lm(lwage ~ educ + exper + female, wage1, weights = w) else lm(lwage ~ educ + exper + female, wage1)
  covariances <- c(
    list(iid = vcov(fit)),
    sapply(paste0("HC", 0:3), function(type) vcovHC(fit, type = type), simplify = FALSE),
    list(cluster = vcovCL(fit, wage1$tenure, type = "HC1"),
         cluster0 = vcovCL(fit, wage1$tenure, type = "HC0"),
         two_way = vcovCL(fit, wage1[c("tenure", "exper")], type = "HC1"),
         HAC = NeweyWest(fit, lag = 5, prewhite = FALSE, adjust = TRUE),
         HAC2 = NeweyWest(fit, lag = 2, prewhite = FALSE, adjust = TRUE))
  )
  out[paste0(names(covariances), if (weighted) "_weighted")] <- covariances
}
s <- summary(fit)
out$weighted_fit <- c(s$r.squared, s$adj.r.squared, s$sigma, s$fstatistic[[1]])
out$weighted_prediction <- unname(predict(fit, wage1[1:3, ], interval = "prediction", weights = wage1$w[1:3]))
s <- summary(lm(lwage ~ 0 + educ + exper, wage1))
out$no_constant <- c(s$r.squared, s$adj.r.squared, s$fstatistic[[1]])

fit <- lm(lwage ~ educ + exper + female, wage1)
out$table <- unname(cbind(coef(summary(fit)), confint(fit, level = 0.9)))
out$cluster_table <- unname(coeftest(fit, vcovCL(fit, wage1$tenure), df = length(unique(wage1$tenure)) - 1)[, ])
restricted <- linearHypothesis(fit, c("educ = 8 * exper", "female + educ = -0.2"), vcov. = vcovHC(fit, "HC3"))
out$restrictions <- c(restricted$F[2], restricted$`Pr(>F)`[2])
out$robust_f <- waldtest(fit, vcov = vcovHC(fit, "HC1"))$F[2]
out$reset <- htest(resettest(fit))
out$reset4 <- htest(resettest(fit, power = 2:4))
out$breusch_pagan <- htest(bptest(fit))
out$breusch_pagan_on <- htest(bptest(fit, ~ tenure + factor(married), data = wage1))
out$white <- htest(bptest(fit, ~ (educ + exper + female)^2 + I(educ^2) + I(exper^2), data = wage1))
out$vif <- unname(vif(fit))

fit <- lm(lchnimp ~ lchempi + lgas + lrtwex, barium)
out$breusch_godfrey <- htest(bgtest(fit, order = 3))
out$durbin_watson <- htest(dwtest(fit))
out$durbin_watson_exact <- htest(dwtest(update(fit, data = barium[1:40, ]), alternative = "two.sided", iterations = 100))
fit <- lm(lwage ~ exper + union, wagepan)
out$panel_HAC <- plm::vcovNW(plm::plm(lwage ~ exper + union, wagepan, model = "pooling", index = c("nr", "year")),
                             maxlag = 2, type = "HC1")[, ]

fit <- lm(log(wage) ~ educ * female + poly(exper, 3) + bs(tenure, df = 5) + factor(numdep) + scale(educ):married, wage1)
new <- data.frame(educ = c(9, 16), female = 0:1, exper = c(3, 60), tenure = c(0, 12), numdep = c(2, 0), married = 1)
out$confidence <- unname(predict(fit, new, interval = "confidence"))
out$prediction <- unname(predict(fit, new, interval = "prediction", level = 0.8))

wage1$kids <- c("none", "one", "more")[pmin(wage1$numdep, 2) + 1]
fit <- lm(lwage ~ educ * female + exper * kids + I(exper^2) + log(tenure + 1), wage1)
effects <- suppressWarnings(avg_slopes(fit, vcov = "HC1", eps = 1e-4, numderiv = list("fdcenter", eps = 1)))
out$slopes <- cbind(effects$estimate, effects$std.error)
out$slope_terms <- paste(effects$term, effects$contrast)
fit <- lm(lwage ~ educ + exper + I(exper^2), wage1)
out$turning_point <- unlist(unname(deltaMethod(fit, "-b2 / (2 * b3)", parameterNames = paste0("b", 0:3))[1:2]))
for (rhs in c("kids:educ", "0 + kids * factor(married)", "kids / factor(married)", "kids:factor(married)")) {
  out[[rhs]] <- deviance(lm(paste("lwage ~", rhs), wage1))
}
out$sum_coding <- unname(coef(lm(lwage ~ C(factor(kids), contr.sum), wage1)))
for (x in c("tenure", "I(-tenure)")) {
  estimates <- unname(coef(suppressWarnings(lm(sprintf("lwage ~ bs(%s, df = 7)", x), wage1))))
  out[[paste("spline", x)]] <- replace(estimates, is.na(estimates), 0)
}
save_json(out, "ols")
