import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "support" / "while_waiting.py"


def test_the_chat_goes_on_and_the_corrected_refund_is_paid(tmp_path):
    shown = subprocess.check_output([sys.executable, SCRIPT], cwd=tmp_path, text=True, timeout=90)
    before, after = " ".join(shown.split()).split("A manager decides")
    assert "A manager has to approve" in before and "Order 1043, the linen apron" in before
    assert "$80.00 is on its way" in after and after.endswith("bank $80.00 for order 1044")
