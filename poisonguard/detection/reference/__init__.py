"""Small models of the guard's own, which say what target the rest of the data expects."""
