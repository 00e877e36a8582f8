"""The benchmark clips whose labels do not cover all of their frames. Indices count from 0."""

# OTB100's clips that have more frames than labels.
OTB_START_INDICES = {"David": 299, "Diving": 0, "Football1": 0, "Freeman3": 0, "Freeman4": 0}
# Published results omit these clips' first frames.
OTB_SKIPPED_COUNTS = {"Tiger1": 5}

# The later parts of a video, at 30 FPS.
UAV123_START_INDICES = {
    "bird1_2": 774, "bird1_3": 1572, "car1_2": 750, "car1_3": 1626, "car6_2": 486, "car6_3": 1806,
    "car6_4": 2952, "car6_5": 3924, "car8_2": 1356, "car16_2": 414, "group1_2": 1332,
    "group1_3": 2514, "group1_4": 3924, "group2_2": 906, "group2_3": 1770, "group3_2": 1566,
    "group3_3": 2826, "group3_4": 4368, "person2_2": 1188, "person4_2": 1500, "person5_2": 876,
    "person7_2": 1248, "person8_2": 1074, "person12_2": 600, "person14_2": 846, "person14_3": 1812,
    "person17_2": 1500, "person19_2": 1242, "person19_3": 2790, "truck4_2": 576, "uav1_2": 1554,
    "uav1_3": 2472,
}  # fmt: skip

# The offsets that the data set's authors train with, in HMFT's init_frame.npy.
VTUAV_START_INDICES = {
    "bike_001": 3, "bus_026": 69, "bus_030": 89, "cable_001": 138, "car_001": 8, "car_007": 7,
    "car_008": 35, "car_016": 155, "car_025": 9, "car_028": 15, "car_031": 50, "car_044": 4,
    "car_052": 93, "car_053": 47, "car_054": 22, "car_064": 54, "car_065": 54, "car_067": 107,
    "car_070": 1481, "car_092": 67, "car_102": 83, "car_110": 77, "car_114": 166, "car_117": 25,
    "car_133": 97, "elebike_001": 45, "elebike_003": 17, "elebike_011": 131, "elebike_022": 84,
    "elebike_024": 20, "pedestrian_013": 1283, "pedestrian_014": 52, "pedestrian_062": 50,
    "pedestrian_079": 51, "pedestrian_095": 111, "pedestrian_097": 64, "pedestrian_098": 21,
    "pedestrian_130": 179, "pedestrian_161": 170, "pedestrian_187": 17, "pedestrian_222": 51,
    "pedestrian_224": 3710, "pedestrian_232": 126, "tricycle_002": 260, "tricycle_006": 54,
    "truck_007": 27, "truck_009": 95,
}  # fmt: skip
