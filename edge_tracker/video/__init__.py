"""Frame sources, drawing and writers."""

# Both wheels bundle libxcb modules, and OpenCV's windows hang if PyAV's are loaded first.
import cv2  # noqa: F401
