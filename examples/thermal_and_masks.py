"""Two targets, two cameras and masks, on the demo scene as it darkens."""

from edge_tracker import MultiTracker
from edge_tracker.video.scene import as_thermal, demo_scene

scene = demo_scene(30)
first_frame, car_box = next(scene)
with MultiTracker("siammff-edge", masks=True) as tracker:
    car = tracker.add(first_frame, car_box, thermal=as_thermal(first_frame))
    background = tracker.add(first_frame, (60, 60, 40, 40), thermal=as_thermal(first_frame))
    for attenuation, (frame, _) in enumerate(scene, 1):
        results = tracker.update(frame // attenuation, thermal=as_thermal(frame))
        if background in results and results[background].state == "lost":
            tracker.remove(background)
        result = results[car]
        print(result.state, *(round(value) for value in result.box), result.mask.sum(), "pixels")
