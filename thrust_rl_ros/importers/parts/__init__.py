"""What the importers share, and the steps that follow each of them."""
