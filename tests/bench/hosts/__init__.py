"""A script's speed between test hosts on throttled links, beside DDP over Gloo, and a projection to larger groups."""
