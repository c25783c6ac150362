"""What an image is to hold, as format-neutral steps, and as definition files."""
