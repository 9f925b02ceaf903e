"""What every other part shares: protocols, configuration, errors, seeding and resources."""
