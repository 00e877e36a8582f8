// The records from which the crop kernel reads its work. edge_tracker/backends/crop_windows.py
// packs them.
#pragma once

#include <cstdint>

namespace edge_tracker {

// kUnchanged keeps the camera's channels of the crop, and kConstant fills them with `black_level`.
enum class Layout : std::uint8_t { kUnchanged, kConstant, kGrey, kBgr, kYuyv, kNv12 };
enum class ElementType : std::uint8_t { kUint8, kUint16, kInt16, kFloat16, kFloat32, kFloat64 };

struct FrameLayout {
  // The addresses of the first pixel's B, G and R, or of its Y, U and V.
  std::uint64_t channels[3];
  std::int32_t row_stride, column_stride;  // in bytes
  std::int32_t width, height;
  Layout layout;
  ElementType element_type;
};

struct CameraWindow {
  FrameLayout frame;
  // The crop's centre in the frame, and the frame vectors of its two unit axes.
  float x, y, xx, xy, yx, yy;
  float black_level, extent;
  // Samples are clamped to this distance from the centre, in crop pixels.
  float max_offset;
  std::int16_t supersampling;
  // Whether to resample only luma, and to take chroma from the nearest pixel.
  std::int16_t has_nearest_chroma;
};

struct CropWindow {
  CameraWindow colour, thermal;
  // Where to write a second copy of the crop, or 0.
  std::uint64_t copy_address;
};

static_assert(sizeof(FrameLayout) == 48 && sizeof(CameraWindow) == 88 && sizeof(CropWindow) == 184);

// The pixels (left + i * step_x, top + j * step_y), which must all be inside the frame.
struct SampleGrid {
  int left, top, step_x, step_y, width, height;
};

}  // namespace edge_tracker
