"""Each statistic's mathematics, written once against `Groups`, which every grouping offers."""
