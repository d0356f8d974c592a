import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "examples" / "support" / "follow_up.py"


def test_a_burst_gets_one_answer_and_a_new_runtime_follows_up(tmp_path):
    shown = subprocess.check_output([sys.executable, SCRIPT], cwd=tmp_path, text=True, timeout=90)
    before, after = " ".join(shown.split()).split("A new runtime follows up")
    assert before.count("shows as") == 1 and "Order 1043, the linen apron" in before
    assert "Has order 1043 arrived?" in after
