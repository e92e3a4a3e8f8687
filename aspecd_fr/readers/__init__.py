"""Reading the files that people bring: tables, and stores of templates."""
