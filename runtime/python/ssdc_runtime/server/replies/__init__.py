"""A job's pieces as OpenAI's documents, whole or as events."""
