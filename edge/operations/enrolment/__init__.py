"""Enrolling people's hands, from image files or at the capture box."""

from edge.operations.enrolment.batch import EnrolmentBatch, enrol_captures
from edge.operations.enrolment.target import EnrolmentIntent, EnrolmentTarget

__all__ = ["EnrolmentBatch", "EnrolmentIntent", "EnrolmentTarget", "enrol_captures"]
