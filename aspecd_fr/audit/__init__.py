"""What protected templates still leak, and what protection costs."""
