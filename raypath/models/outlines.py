from dataclasses import replace
import cv2
import numpy as np
from raypath.models.inputs import CorePixels

SHARE=0.6
def cut_otherwise(pixels, generator):
    if pixels.boxes is None or generator.random() >= SHARE:
        return pixels
    side=pixels.side_px
    new=32*round(side*generator.uniform(0.62,1.04)/32); new=min(new,side); o=(side-new)//2
    images=[]; boxes=[]
    for image, own in zip(pixels.images, pixels.boxes):
        image=image[o:o+new,o:o+new]
        if generator.random()<0.65:
            m=cv2.circle(np.zeros((new,new),np.uint8),(new//2,new//2),int(new*generator.uniform(0.22,0.5)),1,-1)
            image=cv2.copyTo(image,m,np.full_like(image,243))
        if generator.random()<0.6:
            w=int(generator.integers(1,16))
            image=cv2.copyMakeBorder(image[w:-w,w:-w],w,w,w,w,cv2.BORDER_CONSTANT,value=[255]*3)
        images.append(image)
        own=own*new/side
        halves=(own[:,2:]-own[:,:2])/2
        centres=own[:,:2]+halves
        centres=centres+generator.uniform(-0.8,0.8,halves.shape)*(new/2-centres).clip(-halves,halves)
        halves=halves*generator.uniform(0.6,1.3,halves.shape)
        boxes.append(np.hstack([centres-halves,centres+halves]).clip(0,new))
    return replace(pixels,images=np.stack(images),boxes=boxes)
