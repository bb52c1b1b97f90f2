# R's recipes, on a data frame that is loaded before the clock starts.
suppressMessages(library(recipes))
job <- commandArgs(trailingOnly = TRUE)
frame <- data.table::fread("data.csv", data.table = FALSE, stringsAsFactors = TRUE)
frame[] <- lapply(frame, function(x) if (is.numeric(x)) as.double(x) else x)
start <- recipe(frame) |>
  update_role(everything(), new_role = "predictor") |>
  update_role(y, new_role = "outcome")

steps <- switch(job,
  standard = ,
  small = start |>
    step_impute_median(all_numeric_predictors()) |>
    step_normalize(all_numeric_predictors()) |>
    step_other(all_nominal_predictors(), threshold = 0.01, other = "pooled") |>
    step_dummy(all_nominal_predictors(), one_hot = TRUE),
  power = start |> step_YeoJohnson(all_predictors()) |> step_normalize(all_predictors()),
  `one-hot-pca` = start |>
    step_dummy(all_nominal_predictors(), one_hot = TRUE) |>
    step_normalize(all_predictors()) |>
    step_pca(all_predictors(), num_comp = 10),
  splines = start |> step_bs(all_predictors(), deg_free = 7),
  neighbours = start |> step_impute_knn(all_predictors()),
  wide = start |> step_normalize(all_predictors()) |> step_pca(all_predictors(), num_comp = 8)
)
if (!is.null(steps)) {
  prepping <- system.time(fit <- prep(steps, retain = FALSE))
  baking <- system.time(baked <- bake(fit, frame, all_predictors()))
  data.table::fwrite(head(baked, 20000), "result.csv")
  cat(prepping[["elapsed"]], baking[["elapsed"]])
}
