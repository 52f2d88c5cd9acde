"""The PyTorch counterpart of each network in configs/."""

from collections import OrderedDict

import torch
import torchvision
from torch import nn


def named(**layers):
    return nn.Sequential(OrderedDict(layers))


def lenet():
    return named(
        conv1=nn.Conv2d(1, 6, 5),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(6, 16, 5),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(400, 120),
        relu3=nn.ReLU(),
        fc2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
        fc3=nn.Linear(84, 10),
    )


def double_conv(inputs, outputs):
    def unit(width):
        return (
            nn.Conv2d(width, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        )

    return nn.Sequential(*unit(inputs), *unit(outputs))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = double_conv(3, 16)
        for level, width in enumerate((16, 32, 64), 1):
            self.add_module(
                f"down{level}", named(pool=nn.MaxPool2d(2), conv=double_conv(width, 2 * width))
            )
            self.add_module(
                f"up{level}",
                named(
                    up=nn.ConvTranspose2d(2 * width, width, 2, 2),
                    conv=double_conv(2 * width, width),
                ),
            )
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x):
        skips = [self.stem(x)]
        for down in (self.down1, self.down2, self.down3):
            skips.append(down(skips[-1]))
        x = skips.pop()
        for up in (self.up3, self.up2, self.up1):
            x = up.conv(torch.cat([skips.pop(), up.up(x)], 1))
        return self.head(x)


class Detector(nn.Module):
    def __init__(self):
        super().__init__()

        def unit(inputs, outputs, kernel=1, stride=1):
            conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
            return named(conv=conv, bn=nn.BatchNorm2d(outputs), act=nn.SiLU())

        self.backbone = nn.Sequential(unit(3, 16, 3, 2), unit(16, 32, 3, 2), unit(32, 64, 3, 2))
        self.deep = unit(64, 128, 3, 2)
        self.sppf = named(cv1=unit(128, 64), cv2=unit(256, 128))
        self.neck = unit(192, 64)
        self.fine = nn.Sequential(nn.Conv2d(64, 75, 1))
        self.coarse = nn.Sequential(nn.Conv2d(128, 75, 1))

    def forward(self, x):
        x = self.backbone(x)
        pooled = [self.sppf.cv1(self.deep(x))]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        deep = self.sppf.cv2(torch.cat(pooled, 1))
        neck = self.neck(torch.cat([nn.functional.interpolate(deep, scale_factor=2), x], 1))
        return [
            y.permute(0, 2, 3, 1).reshape(len(y), -1, 25)
            for y in (self.fine(neck), self.coarse(deep))
        ]


def audio():
    def unit(inputs, outputs, kernel=3, stride=1, padding=1):
        conv = nn.Conv1d(inputs, outputs, kernel, stride, padding, bias=False)
        return nn.Sequential(conv, nn.BatchNorm1d(outputs), nn.ReLU(), nn.MaxPool1d(4))

    features = nn.Sequential(unit(1, 32, 80, 4, 38), unit(32, 32), unit(32, 64), unit(64, 64))
    return named(
        features=features,
        mean=nn.AdaptiveAvgPool1d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(64, 35),
        log_softmax=nn.LogSoftmax(1),
    )


TORCHVISION = """alexnet vgg16 mobilenet_v2 mobilenet_v3_small efficientnet_b0 resnet18 resnet50
densenet121 convnext_tiny vit_b_16"""

MODELS = {
    "lenet": lenet,
    "unet": UNet,
    "detector": Detector,
    "audio": audio,
    "googlenet": lambda: torchvision.models.googlenet(aux_logits=False, init_weights=False),
    **{name: getattr(torchvision.models, name) for name in TORCHVISION.split()},
}


def seeded(name):
    torch.manual_seed(0)
    return with_seeded_weights(MODELS[name]())


def with_seeded_weights(model):
    """With weights that keep the signal alive, so that every layer shows, and without dropout."""
    model.eval().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(module.weight, a=0.5)
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            for scale in (module.weight, module.running_var):
                scale.uniform_(0.5, 1.5)
            for shift in (module.bias, module.running_mean):
                shift.uniform_(-0.1, 0.1)
        if isinstance(module, nn.Dropout | torchvision.ops.StochasticDepth):
            module.p = 0.0
    for path, parameter in model.named_parameters():
        if path.endswith(("layer_scale", "class_token", "gamma")):
            parameter.uniform_(-0.5, 0.5)
    return model
