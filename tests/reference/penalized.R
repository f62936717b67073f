source("common.R")
suppressMessages(library(glmnet))
wage1 <- wooldridge("wage1")
X <- as.matrix(wage1[setdiff(names(wage1), c("X", "wage", "lwage"))])
folds <- seq_len(nrow(X)) %% 7 + 1
factors <- c(0, 2, rep(1, ncol(X) - 2))  # their mean is one, so glmnet's rescaling leaves them alone
tight <- list(thresh = 1e-22, maxit = 1e8)
results <- function(...) {
  grid <- glmnet(X, wage1$lwage, ...)$lambda[1] * 1e-4^(0:99 / 99)
  fit <- cv.glmnet(X, wage1$lwage, lambda = grid, foldid = folds, control = tight, ...)
  list(cbind(grid, fit$cvm, fit$cvsd), c(fit$lambda.min, fit$lambda.1se), as.vector(coef(fit, s = "lambda.1se")))
}
out <- c(results(), results(weights = 1 + wage1$numdep, penalty.factor = factors))
names(out) <- paste0(c("curve", "choices", "coef"), rep(c("", "_weighted"), each = 3))
ridge <- glmnet(X, wage1$lwage, alpha = 0, lambda = 0.3, control = tight)
mixed <- glmnet(X, wage1$lwage, alpha = 0.4, lambda = 0.03, control = tight)
save_json(c(out, list(ridge = as.vector(coef(ridge)), mixed = as.vector(coef(mixed)))), "penalized")
