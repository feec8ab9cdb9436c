"""Size limits on input, so that an oversized source is refused before it fills the memory."""

MAX_TEXT_CHARACTERS = 1_000_000
"""One question, answer, option or solution."""
MAX_LINE_CHARACTERS = 16_000_000
"""One line of a text file, which may also carry images and columns that are not read."""
MAX_WHOLE_FILE_BYTES = 1 << 30
"""A file that cannot be read row by row, once unpacked."""
MAX_EMPTY_LINES = 2_000_000
"""Beyond ten for each line that holds something. A spreadsheet can save a million."""
MAX_EMPTY_CHARACTERS = 200_000_000
"""In such lines."""

TOO_LARGE = (
    f"it unpacks to more than {MAX_WHOLE_FILE_BYTES >> 30} GiB, the limit for a file that is "
    "read whole. Save it as JSON Lines or plain Parquet, or split it."
)
