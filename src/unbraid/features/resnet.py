"""The first three stages of a ResNet-18 (He et al. 2016), under the names that its weights have."""

from torch import Tensor, nn

WIDTHS = (64, 128, 256)


class Trunk(nn.Module):
    """Gives each stage's maps, at 1/4, 1/8 and 1/16 of the size of the pictures."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, WIDTHS[0], 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(WIDTHS[0])
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(before, width), _Block(width, width))
            for before, width in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
        )

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps = [nn.functional.max_pool2d(self.bn1(self.conv1(pictures)).relu(), 3, 2, 1)]
        for stage in (self.layer1, self.layer2, self.layer3):
            maps.append(stage(maps[-1]))
        return maps[1:]


class _Block(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        stride = width // before
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        halving = nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*halving) if stride > 1 else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu()))
        summed: Tensor = change + self.downsample(maps)
        return summed.relu()
