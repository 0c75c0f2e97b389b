"""After an incident: trace the rows, reject them, and take their models out of use."""
