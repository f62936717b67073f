# Usage: Rscript peers.R PEER FOLDER REPEATS SECONDS
# Reads FOLDER/*.f64 (rows, columns, then values by column) and writes the best time, the first, then the answer.
args <- commandArgs(trailingOnly = TRUE)
for (path in list.files(args[2], "[.]f64$", full.names = TRUE)) {
  raw <- readBin(path, "double", file.size(path) / 8)
  assign(sub("[.]f64$", "", basename(path)), drop(matrix(raw[-(1:2)], raw[1], raw[2])))
}

lasso_path <- function(thresh) {
  as.matrix(glmnet(X, y, lambda = lam, thresh = thresh, maxit = 1e7)$beta)
}
bootstrap_se <- function(method) {
  sapply(tau, function(level) apply(boot.rq(X, y, level, R = draws, bsmethod = method)$B, 2, sd))
}
delayedAssign("frame", data.frame(X[, -1], y))
delayedAssign("model", reformulate(paste0("X", seq_len(ncol(X) - 1)), "y"))
delayedAssign("grouped", cbind(frame, group = as.integer(group)))
delayedAssign("series", cbind(frame, t = seq_along(y)))
peers <- list(
  nid = list("quantreg", function() {
    sapply(summary(rq(model, tau, frame, method = "fn"), se = "nid"), function(s) s$coefficients[, 2])
  }),
  prais = list("prais", function() {
    capture.output(fit <- prais_winsten(model, series, "t"))
    fit$coefficients
  }),
  fixest = list("fixest", function() se(feols(model, grouped, cluster = ~group, nthreads = 0))),
  split = list("fixest", function() sapply(feols(model, grouped, split = ~group, vcov = "iid"), se)),
  rq_loop = list("quantreg", function() {
    sapply(split(grouped, grouped$group), function(rows) {
      summary(rq(model, tau, rows), se = "nid")$coefficients[, 1]
    })
  }),
  pfnb = list("quantreg", function() rq.fit.pfnb(X, y, tau)$coefficients),
  fnb = list("quantreg", function() sapply(tau, function(level) rq.fit.fnb(X, y, level)$coefficients)),
  pfn = list("quantreg", function() rq.fit.pfn(X, y, tau)$coefficients),
  pxy = list("quantreg", function() {
    draws_by_row <- boot.rq.pxy(X, y, matrix(sample(length(y), length(y) * draws, TRUE), length(y)),
                                tau, rq.fit.fnb(X, y, tau)$coefficients)
    apply(draws_by_row, 2, sd)
  }),
  rlm = list("MASS", function() coef(rlm(X, y))),
  xy = list("quantreg", function() bootstrap_se("xy")),
  glmnet_tight = list("glmnet", function() lasso_path(1e-12)),
  glmnet_default = list("glmnet", function() lasso_path(1e-7)),
  vcovBS = list("sandwich", function() sqrt(diag(vcovBS(lm(y ~ X - 1), R = draws))))
)

peer <- peers[[args[1]]]
if (!suppressMessages(require(peer[[1]], character.only = TRUE))) quit(status = 3)
set.seed(1)
times <- c()
while (length(times) < as.integer(args[3]) || sum(times) < as.numeric(args[4])) {
  began <- Sys.time()
  answer <- suppressWarnings(peer[[2]]())
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}
writeBin(c(min(times), times[1], as.vector(answer)), file.path(args[2], "answer"))
