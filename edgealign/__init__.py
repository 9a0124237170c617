"""Face landmarks, live, on a Raspberry Pi."""
