"""From stored measurements to a verdict and a page. Nothing here needs torch."""
