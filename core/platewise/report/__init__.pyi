from .micrographs import Display as Display
from .micrographs import draw_outlines as draw_outlines
from .page import Page as Page
from .pictures import Picture as Picture
from .pictures import name_points as name_points
from .run_report import write_run_report as write_run_report
from .screen_report import write_screen_report as write_screen_report
