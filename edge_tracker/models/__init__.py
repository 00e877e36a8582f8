"""The networks. Everything here needs torch."""
