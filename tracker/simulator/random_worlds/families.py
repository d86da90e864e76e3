"""The layers that each kind of random world is built from."""

import math

from tracker.simulator.random_worlds import ground, sky, skyline
from tracker.simulator.random_worlds.builder import SceneBuilder
from tracker.simulator.sampling import choose_uniform, sample_log_uniform


def populate_scene(builder: SceneBuilder, kind: str, pitch: float, pixel_angle: float) -> None:
    """Add the layers of a world of `kind`, for a camera with this `pitch` and `pixel_angle` in radians."""
    rng, library = builder.rng, builder.library
    if kind in ("panorama", "panorama_cluttered", "panorama_ground", "panorama_sky", "enclosed"):
        textures = {"panorama": library.open_panoramas, "enclosed": library.enclosed}.get(kind, library.panoramas)
        sky.add_panorama(builder, textures)
    elif kind == "photo_wrapped":
        sky.add_photo(builder, (-math.pi, math.pi))
    elif kind == "real_skyline":
        sky.add_real_skyline(builder)
        (ground.add_smooth_ground if rng.random() < 0.12 else _add_any_ground)(builder)
        if rng.random() < 0.3:  # the horizon is then fainter than the edges of the clouds
            ground.add_haze(builder, 0.1)
    elif kind == "snow_terrain":
        sky.add_sky(builder, photo_probability=0.25)
        ground.add_terrain(builder, pixel_angle, is_snow=True)
    elif kind == "high_altitude":
        sky.add_high_altitude_view(builder)
    else:
        sky.add_sky(builder)
        if kind != "thermal" and rng.random() < 0.2:
            sky.add_cloud_layer(builder)
        _add_surface_layers(builder, kind, pitch, pixel_angle)
    if rng.random() < 0.1 and kind not in ("thermal", "high_altitude"):
        sky.add_glare(builder)


def _add_surface_layers(builder: SceneBuilder, kind: str, pitch: float, pixel_angle: float) -> None:
    rng = builder.rng
    if kind == "straight_down":
        ground.add_land(builder, max_size=2.5)
        if rng.random() < 0.4:
            ground.add_road(builder, min(-pitch, 1.4))
    elif kind == "thermal":
        _add_outdoor_layers(builder, choose_uniform(rng, ("land", "sea", "shore", "shore")))
        if rng.random() < 0.6:
            ground.add_breakers(builder)
    elif kind == "ground_only":
        _add_ground_layers(builder, min(max(rng.normal(-pitch, 0.2), 0.1), 1.5))
    elif kind == "terrain":
        ground.add_terrain(builder, pixel_angle)
    elif kind == "hilly_terrain":
        ground.add_terrain(builder, pixel_angle, relief_range_m=(70, 220))
    elif kind == "low_flight":
        _add_any_ground(builder)
        skyline.add_tree_line(builder, 0.0)
        for _ in range(choose_uniform(rng, (1, 1, 2))):
            skyline.add_forest_edge(builder)
    else:
        _add_outdoor_layers(builder, kind)


def _add_any_ground(builder: SceneBuilder) -> None:
    """Real ground where the library has it."""
    choice = builder.rng.random()
    if choice < 0.45 and builder.library.level_photos:
        ground.add_photo_ground(builder)
    elif choice < 0.8 and builder.library.panoramas:
        ground.add_panorama_ground(builder)
    else:
        ground.add_land(builder)


def _add_outdoor_layers(builder: SceneBuilder, kind: str) -> None:
    rng, is_water = builder.rng, kind in ("sea", "shore")
    if kind == "recombined":
        _add_any_ground(builder)
    elif kind == "snow":
        ground.add_smooth_ground(builder)
    elif kind == "sea":
        ground.add_water(builder)
    elif kind == "shore":
        ground.add_shore(builder, math.radians(sample_log_uniform(rng, 1, 30)))
        if rng.random() < 0.15:
            ground.add_breakers(builder)
    else:
        ground.add_land(builder)
    if not is_water and rng.random() < 0.2:
        add_strip = ground.add_road if rng.random() < 0.3 else ground.add_straight_edge
        add_strip(builder, sample_log_uniform(rng, 0.03, 0.6))
    if rng.random() < (0.5 if is_water or kind in ("recombined", "snow") else 0.85):
        ground.add_haze(builder, 0.08 if is_water else 0.2)
    if kind == "sky_only":
        return
    if kind == "mountains":
        skyline.add_hills(builder, sample_log_uniform(rng, 0.05, 0.25))
    elif rng.random() < (0.12 if is_water else 0.05):
        skyline.add_forest_edge(builder, is_across=True)
    elif builder.library.masked_photos and rng.random() < 0.2:
        skyline.add_cutout(builder)
    elif rng.random() < (0.3 if is_water else 0.4):
        skyline.add_hills(
            builder, sample_log_uniform(rng, 0.004, 0.08 if is_water else 0.04), is_water and rng.random() < 0.3
        )
    if rng.random() < 0.15:
        skyline.add_towers(builder)
    if rng.random() < (0.08 if is_water else 0.8 if kind == "snow" else 0.3):
        skyline.add_tree_line(builder, choose_uniform(rng, (0.0, 0.0, sample_log_uniform(rng, 0.01, 0.08))))


def _add_ground_layers(builder: SceneBuilder, depression: float) -> None:
    rng = builder.rng
    if (choice := rng.random()) < 0.25:
        ground.add_shore(builder, depression)
    elif choice < 0.33:
        ground.add_water(builder)
    else:
        if choice < 0.55 and builder.library.panoramas:
            ground.add_panorama_ground(builder)
        else:
            ground.add_land(builder)
        if rng.random() < 0.65:
            choose_uniform(rng, (ground.add_straight_edge, ground.add_road))(builder, depression)
    if rng.random() < 0.5:
        ground.add_haze(builder)
