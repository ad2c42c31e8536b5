"""What Shoal is compared with. Each peer runs in processes of its own, and only those import its library."""
