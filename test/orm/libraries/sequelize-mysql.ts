import { open as openOn } from './sequelize.js';

export const open = (urls) => openOn(urls, urls.mariadb);
