"""What only a run on a `distributed` Client needs."""
