"""The global search for known objects in posed views. `annotate` gives it many views, and `localize` one.

It generates pose hypotheses and then verifies them. Start reading at `search`, which runs these stages:

1. `reduced_view` and `scene_points` prepare the views, and `model` prepares each object.
2. `hypotheses` generates poses, from `point_pair_features` and from the resting poses in `collision`.
3. `explanation` refines them by ICP on `correspondences`, and scores them by `evidence` and `scoring`. Both
   read the views through `projection`.
4. `greedy_selection` picks poses that explain different pixels.
5. `conditions` estimates the sensors' noise and the table from the best poses, for the next round.
6. `look_alikes` proposes other objects in the places of the instances, in a quick search.

Without depth, start at `colour_search`. It sweeps the `resting_poses` over a `sweep_area` by
`template_sweep`, refines them with the same `explanation`, and judges them by `contour_support`.

Lengths are in millimetres. A length "in diameters" is a multiple of the model's diameter, and a "share of the
distance" is a multiple of the depth at which a point is seen.
"""
