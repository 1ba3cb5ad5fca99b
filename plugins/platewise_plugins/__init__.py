"""The built-in plugins: every algorithm of platewise, one subpackage each."""
