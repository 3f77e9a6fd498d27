"""What a task does: steps that compute any region of an array by pulling regions from other steps."""
