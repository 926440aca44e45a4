"""One importer for each training or deployment framework, and what they share."""
