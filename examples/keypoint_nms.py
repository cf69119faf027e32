"""Speeds up a keypoint detector's non-maximum suppression, without changing a line of it."""

import timeit

import torch
import torch.nn.functional as F

import torchpool


def keypoints(scores, radius=4, threshold=0.5):
    """The positions of the scores that nothing within `radius` beats. This is plain torch."""
    best_nearby = F.max_pool2d(scores, 2 * radius + 1, stride=1, padding=radius)
    return ((scores == best_nearby) & (scores > threshold)).nonzero()


def milliseconds(scores):
    return 1e3 * min(timeit.repeat(lambda: keypoints(scores), number=1, repeat=5))


def main():
    scores = torch.rand(2, 1, 480, 640)
    expected, before = keypoints(scores), milliseconds(scores)
    print(torchpool.profile(keypoints, scores))

    torchpool.enable()
    found, after = keypoints(scores), milliseconds(scores)
    torchpool.disable()

    assert torch.equal(found, expected)
    print(f"\nThe same {len(found)} keypoints in {after:.1f} ms instead of {before:.1f} ms.")


if __name__ == "__main__":
    main()
