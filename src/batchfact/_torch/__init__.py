"""All that fits the operations into torch: operators, derivatives, its rules, and overrides."""
