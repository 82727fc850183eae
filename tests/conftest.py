import os

# Every conversion in the tests checks its graphs after the import and after each pass.
os.environ["TOUCAN_CHECK_IR"] = "1"
