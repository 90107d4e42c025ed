"""Speed, memory and accuracy measurements. Each prints figures from one run."""
