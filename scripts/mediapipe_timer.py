"""Time MediaPipe Hands for bench_speed.py. This script runs in MediaPipe's virtual environment.

The argument names a clock function of the `time` module. For each image path on stdin, the script prints the
seconds including the file read, the seconds excluding the file read, and the number of hands detected.
"""

import sys
import time

import cv2
import mediapipe

clock = getattr(time, sys.argv[1])
cv2.setNumThreads(1)
detector = mediapipe.solutions.hands.Hands(static_image_mode=True, max_num_hands=1)
for line in sys.stdin:
    start_time = clock()
    bgr_image = cv2.imread(line.rstrip("\n"))
    assert bgr_image is not None, f"cannot read the image {line!r}"
    image = cv2.cvtColor(bgr_image, cv2.COLOR_BGR2RGB)
    read_end_time = clock()
    result = detector.process(image)
    print(clock() - start_time, clock() - read_end_time, len(result.multi_hand_landmarks or ()), flush=True)
