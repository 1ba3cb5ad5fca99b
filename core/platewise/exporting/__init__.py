"""Writers for other tools' formats."""
