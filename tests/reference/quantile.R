source("common.R")
suppressMessages(library(quantreg))
data(engel)
engel$w <- 1 + seq_len(nrow(engel)) %% 3
taus <- c(0.1, 0.5, 0.9)
out <- list()
for (se in c("nid", "ker", "iid")) {
  errors <- function(fit) t(sapply(suppressWarnings(summary(fit, se = se)), function(s) unname(s$coefficients[, 2])))
  out[[se]] <- errors(rq(foodexp ~ income, taus, engel))
  out[[paste0(se, "_weighted")]] <- errors(rq(foodexp ~ income, taus, engel, weights = w))
}
fit <- rq(foodexp ~ income, taus, engel)
out$pseudo_r2 <- 1 - fit$rho / suppressWarnings(rq(foodexp ~ 1, taus, engel))$rho
out$equal_slopes <- unlist(unname(anova(fit)$table))
out$difference <- anova(rq(foodexp ~ income, c(0.1, 0.9), engel))$table$Tn
fits <- lapply(taus, function(tau) nlrq(foodexp ~ a * income^b, engel, list(a = 2, b = 0.8), tau))
out$nonlinear <- t(mapply(function(fit, tau) c(coef(fit), sum(resid(fit) * (tau - (resid(fit) < 0)))), fits, taus))
save_json(out, "quantile")
