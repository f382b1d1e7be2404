"""What an attempt has to work with: its job, its checks, its folder and its account."""
