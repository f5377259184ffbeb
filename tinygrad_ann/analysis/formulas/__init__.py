"""Operations, rules and numbers, written as a textbook writes them."""
