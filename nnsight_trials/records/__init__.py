"""What is stored: the record schema, run folders, and Hugging Face datasets."""
