# Writes visits.rds and visits.rda.
visits <- data.frame(
  x = c(1.5, NA), n = c(2, NA), open = c(TRUE, NA), town = c("S\u00fcd", NA),
  shop = factor(c(10, NA)), size = ordered(c("high", NA), c("low", "mid", "high")),
  day = as.Date(c("2024-01-31", NA)),
  seen = as.POSIXct(c("2024-01-31 10:00", NA), tz = "Europe/Paris"),
  wait = as.difftime(c(90, NA), units = "mins"), row.names = c("a", "b")
)
visits$band <- I(matrix(c(0.5, NA, 2.5, NA), 2))
other <- data.frame(n = 1:3)
saveRDS(visits, "visits.rds")
helper <- function(x) x
save(helper, visits, other, file = "visits.rda")
