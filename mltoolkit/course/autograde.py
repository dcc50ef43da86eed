"""Run nbgrader on one submission: python -m mltoolkit.course.autograde WORK_DIRECTORY LAB_NAME CELL_TIMEOUT"""

import json
import logging
import sys
from pathlib import Path

STUDENT_ID = "student"
SCORES_FILE_NAME = "scores.json"


def run_nbgrader(work_directory: Path, lab_name: str, cell_timeout: int) -> None:
    """Write the feedback, and each graded cell's score. The score is None if the cell needs manual grading."""
    from nbgrader.api import Gradebook
    from nbgrader.converters import Autograde, GenerateFeedback
    from nbgrader.coursedir import CourseDirectory
    from traitlets.config import Config

    config = Config()
    config.Execute.timeout = cell_timeout
    config.IgnorePattern.enabled = True
    config.IgnorePattern.pattern = r"(?s)."  # Otherwise a warning on stderr fails a test that passed.
    course = CourseDirectory(root=str(work_directory), assignment_id=lab_name, student_id=STUDENT_ID)
    Autograde(course, config=config).start()
    GenerateFeedback(course, config=config).start()
    with Gradebook(course.db_url) as gradebook:
        submission = gradebook.find_submission_notebook(lab_name, lab_name, STUDENT_ID)
        scores = {grade.name: grade.auto_score for grade in submission.grades}
    (work_directory / SCORES_FILE_NAME).write_text(json.dumps(scores), encoding="utf-8")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")  # nbgrader reports the cause of a failure only in its log.
    run_nbgrader(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
