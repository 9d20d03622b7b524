"""Member list import: `build_plan` computes the changes without writing, and `apply_plan` stores them."""

from edge.operations.member_import.apply import apply_plan
from edge.operations.member_import.plan import ImportOptions, ImportPlan, build_plan
from edge.operations.member_import.problems import MemberListError
from edge.operations.member_import.steps import ImportStep

__all__ = ["ImportOptions", "ImportPlan", "ImportStep", "MemberListError", "apply_plan", "build_plan"]
