# The R side of steps.py: each job's name, and the CPU seconds of its prep and bake.
suppressMessages(library(recipes))
limit <- as.numeric(commandArgs(trailingOnly = TRUE))
frame <- tibble::as_tibble(data.table::fread("data.csv", na.strings = ""))
frame[c("t1", "t2", "label")] <- lapply(frame[c("t1", "t2", "label")], factor)
frame$grade <- ordered(frame$grade)
frame$day <- as.Date(frame$day)
jobs <- read.csv("jobs.csv", colClasses = "character")

seconds <- function(job, rows) {
  data <- head(frame[strsplit(job$columns, " ")[[1]]], rows)
  steps <- eval(str2lang(sprintf("recipe(y ~ ., data) |> %s(%s)", job$method, job$arguments)))
  gc(full = FALSE)
  start <- proc.time()
  setTimeLimit(cpu = limit)
  on.exit(setTimeLimit())
  spent <- function() sum((proc.time() - start)[1:2])
  tryCatch(
    {
      bake(prep(steps, retain = FALSE), data)
      sprintf("%.3f", spent())
    },
    error = function(error) if (spent() >= limit) paste(">", limit) else stop(error)
  )
}

for (job in split(jobs, seq_len(nrow(jobs)))) {
  if (!exists(job$method)) next
  # The first run loads what the step needs. A step whose package is missing prints and fails.
  capture.output(result <- tryCatch(
    suppressMessages(suppressWarnings({
      seconds(job, 1000)
      seconds(job, nrow(frame))
    })),
    error = function(error) message(job$method, ": ", conditionMessage(error))
  ))
  if (!is.null(result)) cat(job$name, " ", result, "\n", sep = "")
}
