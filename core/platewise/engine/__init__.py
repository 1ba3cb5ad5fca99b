"""Planning, fitting and measuring plates. Every command reads frames through this package."""
