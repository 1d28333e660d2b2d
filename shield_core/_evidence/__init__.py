"""What speaks for each value of an answer: its places in the source, and its tokens' probability."""
